// Package deploy gives programs the chart's files. It imports nothing from this module.
package deploy

import "embed"

// CRDs holds the generated CustomResourceDefinitions, in chart/crds.
//
//go:embed chart/crds/*.yaml
var CRDs embed.FS
