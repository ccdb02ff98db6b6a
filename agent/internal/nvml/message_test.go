package nvml

import (
	"encoding/json"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// The library can write on any of the child's files, so the messages are not to be trusted.
func FuzzMessages(f *testing.F) {
	for _, seed := range []string{
		`{"address":"0000:3b:00.0","card":{"model":"T4","vgpuTypes":{"233":{"name":"GRID T4-4Q","most":4}}},"fault":"XID 79"}` + "\n{}\n",
		`{"watching":2}{"trouble":"nvmlInit: Driver Not Loaded"}`, `{"card":{"vgpuTypes":{"-1":{}}}}`, `{"address":"\xff","card":{}}`, "null", `{"addr`, "",
	} {
		f.Add([]byte(seed))
	}
	process, err := os.StartProcess("/bin/true", nil, &os.ProcAttr{})
	require.NoError(f, err)
	_, err = process.Wait()
	require.NoError(f, err)
	f.Fuzz(func(t *testing.T, text []byte) {
		messages, childEnd, err := os.Pipe()
		require.NoError(t, err)
		go func() {
			_, _ = childEnd.Write(text)
			_ = childEnd.Close()
		}()
		c, report := &child{process: process, messages: messages, exited: make(chan struct{})}, newReport()
		close(c.exited)
		if err := c.follow(t.Context(), time.Minute, report.add); err != nil {
			require.ErrorContains(t, err, "reading from the probe")
		}
		// What has been learnt goes into the agent's state, and must come back from there.
		stored, err := json.Marshal(report.Cards)
		require.NoError(t, err)
		var cards map[string]Card
		require.NoError(t, json.Unmarshal(stored, &cards))
		again, err := json.Marshal(cards)
		require.NoError(t, err)
		require.Equal(t, stored, again)
	})
}
