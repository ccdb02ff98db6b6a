package manifest

import (
	"bytes"
	"math"
	"strconv"
	"strings"
)

// withWholeNumbers rewrites numbers such as 2.0 in valid JSON as 2. That is how kubectl sends them, and how YAML's arrive here.
func withWholeNumbers(document []byte) []byte {
	const exactUpTo = 1 << 53
	var rewritten []byte
	copied := 0
	for i := 0; i < len(document); i++ {
		switch c := document[i]; {
		case c == '"':
			for i++; document[i] != '"'; i++ {
				if document[i] == '\\' {
					i++
				}
			}
		case c == '-' || '0' <= c && c <= '9':
			start := i
			for i+1 < len(document) && strings.IndexByte("0123456789+-.eE", document[i+1]) >= 0 {
				i++
			}
			if !bytes.ContainsAny(document[start:i+1], ".eE") {
				continue
			}
			number, err := strconv.ParseFloat(string(document[start:i+1]), 64)
			digits, _, _ := strings.Cut(strings.ToLower(string(document[start:i+1])), "e")
			underflow := number == 0 && strings.ContainsAny(digits, "123456789")
			if err == nil && !underflow && number == math.Trunc(number) && math.Abs(number) <= exactUpTo {
				rewritten, copied = strconv.AppendInt(append(rewritten, document[copied:start]...), int64(number), 10), i+1
			}
		}
	}
	if copied == 0 {
		return document
	}
	return append(rewritten, document[copied:]...)
}
