package program

import "testing"

func TestComplaintNamesTheFirstOfNestedPanics(t *testing.T) {
	const output = `{"level":"panic","msg":"execute job failed","job":"server_applyAll","panic":"failed to open snapshot backend"}
panic: failed to open snapshot backend [recovered]
	panic: execute job failed

goroutine 8 [running]:
go.uber.org/zap/zapcore.CheckWriteAction.OnWrite(0x2?, 0x6248dd?, {0x0?, 0x0?, 0x1f7f0097a240?})
`
	if got, want := Complaint(output), "panic: failed to open snapshot backend [recovered]"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
