package docs

import (
	"os"
	"path"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/gpuberth/gpuberth/test/internal/cluster"
)

var (
	link        = regexp.MustCompile(`\]\(([^)\s]+)\)`)
	heading     = regexp.MustCompile(`(?m)^#+ (.+)$`)
	punctuation = regexp.MustCompile(`[^\pL\pN _-]`)
)

// matches returns the first group of each match.
func matches(pattern *regexp.Regexp, text string) (found []string) {
	for _, match := range pattern.FindAllStringSubmatch(text, -1) {
		found = append(found, match[1])
	}
	return found
}

// anchors returns the names that GitHub gives to a page's headings.
func anchors(page string) (names []string) {
	prose, _ := split(page)
	for _, title := range matches(heading, prose) {
		names = append(names, strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(title), ""), " ", "-"))
	}
	return names
}

func TestLinksResolve(t *testing.T) {
	for _, page := range pages(t) {
		prose, _ := split(read(t, page))
		for _, target := range matches(link, prose) {
			if strings.Contains(target, "://") {
				continue
			}
			file, anchor, _ := strings.Cut(target, "#")
			if file == "" {
				file = path.Base(page)
			}
			file = path.Join(path.Dir(page), file)
			if _, err := os.Stat(cluster.Repository(file)); assert.NoError(t, err, "%s links to %s", page, target) && anchor != "" {
				assert.Contains(t, anchors(read(t, file)), anchor, "%s links to %s", page, target)
			}
		}
	}
}

func TestTheREADMEListsEveryPage(t *testing.T) {
	assert.Subset(t, matches(link, read(t, "README.md")), files(t, "docs", ".md"))
}

func TestEveryCommandThatIsNamedExists(t *testing.T) {
	verbs := append(matches(regexp.MustCompile(`(?m)^### kubectl gpuberth (\S+)$`), read(t, "docs/reference/commands.md")), "help", "completion")
	targets := matches(regexp.MustCompile(`(?m)^([a-z-]+):.*## `), read(t, "Makefile")+read(t, "test/test.mk"))
	for _, page := range append(pages(t), alertsFile, dashboardFile) {
		text := read(t, page)
		assert.Subset(t, verbs, matches(regexp.MustCompile(`kubectl gpuberth ([a-z]+)`), text), page)
		assert.Subset(t, targets, matches(regexp.MustCompile("(?m)(?:`make |^make )([a-z-]+)(?:$|`| +[#A-Z])"), text), page)
	}
}
