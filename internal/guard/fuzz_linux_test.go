package guard

import (
	"os"
	"path/filepath"
	"testing"
)

// No gate lets a container start unless it names the container, and an open volume for each of its mounts.
func FuzzGate(f *testing.F) {
	f.Add([]byte(`{"Containers":{"token":[{"Target":"/proc","Volume":"v","Partial":true}]},"Volumes":{"v":{}}}`))
	f.Add([]byte(`{"Containers":{"token":[{"Target":"/proc","Volume":"v"}]},"Volumes":{"v":{"Loose":true,"Closed":"busy"}}}`))
	dir := f.TempDir()
	f.Fuzz(func(t *testing.T, text []byte) {
		if err := os.WriteFile(filepath.Join(dir, GateFile), text, 0o644); err != nil {
			t.Fatal(err)
		}
		gate, err := Read(dir)
		mounts, admitted := gate.Containers["token"]
		admitted = admitted && err == nil
		for _, m := range mounts {
			if m.Target != "/proc" {
				return // the check would look at whatever path this is
			}
			v, enrolled := gate.Volumes[m.Volume]
			admitted = admitted && enrolled && v.Closed == ""
		}
		if Check(dir, "token") == nil && !admitted {
			t.Fatalf("admitted by %+v, %v", gate, err)
		}
	})
}
