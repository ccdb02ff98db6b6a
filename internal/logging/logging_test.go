package logging

import (
	"strings"
	"testing"

	"github.com/spf13/pflag"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func logWith(args ...string) (string, error) {
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	options := AddFlags(flags)
	if err := flags.Parse(args); err != nil {
		return "", err
	}
	var out strings.Builder
	log := options.Logger(&out)
	log.Debug("one")
	log.Info("two", "id", "a\nb")
	log.Warn("three")
	return out.String(), nil
}

func TestTheDefaultIsTextFromInfoUp(t *testing.T) {
	out, err := logWith()
	require.NoError(t, err)
	assert.Regexp(t, `^time=\S+ level=INFO msg=two id="a\\nb"\ntime=\S+ level=WARN msg=three\n$`, out)
}

func TestFlagsChooseFormatAndLevel(t *testing.T) {
	out, err := logWith("--log-format", "JSON", "--log-level=warn")
	require.NoError(t, err)
	assert.Regexp(t, `^\{"time":"[^"]+","level":"WARN","msg":"three"\}\n$`, out)
}

func TestAnUnknownValueIsRefusedWithTheChoices(t *testing.T) {
	_, err := logWith("--log-format=xml")
	assert.EqualError(t, err, `invalid argument "xml" for "--log-format" flag: it must be one of text, json`)
	_, err = logWith("--log-level=2")
	assert.ErrorContains(t, err, "one of debug, info, warn, error")
}
