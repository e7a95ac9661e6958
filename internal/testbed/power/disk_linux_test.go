package power

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

func TestOnlyWhatIsSyncedSurvives(t *testing.T) {
	for syncs, want := range map[string]string{
		"true": "old", "sync new": "old", "rm file; sync .": "", "sync new .": "old", "sync -d new; mv new file; sync .": "new",
		"mv new file; sync .": "", "mv new file; sync file": "old", "mv new file; sync -f .": "new",
	} {
		dir := t.TempDir()
		if err := os.WriteFile(filepath.Join(dir, "file"), []byte("old"), 0o600); err != nil {
			t.Fatal(err)
		}
		disk := Watch(t, dir)
		if out, err := exec.Command("sh", "-ec", `cd "$0"; printf new >new; `+syncs, dir).CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, out)
		}
		if got, _ := os.ReadFile(filepath.Join(disk.Lose(), "file")); string(got) != want {
			t.Errorf("%s leaves %q, want %q", syncs, got, want)
		}
	}
}
