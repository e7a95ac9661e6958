package points

import (
	"os"
	"strings"
	"testing"
)

// oddTree makes one of everything that a file system can hold.
const oddTree = `
mkdir -p dir/empty shared; echo text >file; ln file dir/twin; ln -s /etc/passwd link; ln -s nowhere dangling
echo program >setuid; chown 1234:5678 setuid; chmod 6755 setuid
echo server >capable; setfattr -n security.capability -v 0x0100000200040000000000000000000000000000 capable
echo secret >closed; chown 999:999 closed; chmod 0 closed; chown -h 7:8 link
chown 42:43 shared; chmod 3770 shared; setfacl -m u:77:rwx -m d:g:88:rx shared; setfacl -m u:66:r file
setfattr -n user.note -v 0x00ff01 file; setfattr -n user.root -v here .
truncate -s 64M sparse; echo middle | dd of=sparse bs=1M seek=20 conv=notrunc status=none
mknod null c 1 3; mknod disk b 240 7; mkfifo pipe; echo odd >"$(printf 'caf\351\n\377')"
touch -h -d '2001-02-03 04:05:06.123456789' file link pipe dir; chown 11:12 .; chmod 750 .`

// inventory prints all that is known of a tree, but for its mark.
const inventory = `
find . -printf '%p %y %m %U:%G %T@ %l\n' | sort
find . ! -type d -printf '%p %n %s\n' | sort
find . -type f -exec cksum {} + | sort
stat -c '%n %t:%T' null disk
find . -print0 | sort -z | xargs -0 getfattr -h -d -e hex -m '^(user\.[^h]|system|security\.cap)'
[ "$(du -k sparse | cut -f 1)" -lt 2048 ]; [ file -ef dir/twin ]`

func TestEverythingComesBackExactly(t *testing.T) {
	a := newApp(t, oneVolume)
	a.do("up")
	volume := a.In(a.data(""))
	volume.Run("sh", "-ec", oddTree).OK()
	want := volume.Run("sh", "-ec", inventory).Text()
	exact := func(dir string) {
		t.Helper()
		if got := a.In(dir).Run("sh", "-ec", inventory).Text(); got != want {
			t.Fatalf("%s holds\n%s\nwant\n%s", dir, got, want)
		}
	}
	marks := func(dir string) string { return a.Run("getfattr", "-d", "-m", `^user\.holdfast`, dir).Text() }
	taken, mark := a.snapshot(), marks(a.data(""))
	a.equal("a mark on the volume", strings.Contains(mark, "user.holdfast"), true)

	a.Write("outside/twin", "not yours")
	volume.Run("sh", "-ec", `rm -r dir sparse null pipe caf*; ln -s "$1" dir; chown 0:0 setuid capable .; setfacl -b shared; echo more >>file; mkdir pipe`, "sh", a.Path("outside")).OK()
	a.do("restore")
	exact(a.data(""))
	a.holds("outside/twin", "not yours")
	a.equal("the mark", marks(a.data("")), mark)

	a.do("restore", taken.ID, "--volume", "data", "--target", "copy")
	exact("copy")
	a.equal("the copy's mark", marks("copy"), "")

	a.do("down", "--volumes")
	a.do("rollback")
	exact(a.data(""))

	a.shell(a.do("snapshots").Restic).OK(taken.Short())
	a.restic("check", "--read-data").OK()
	a.restic("restore", taken.ID, "--target", "restic").OK()
	a.holds("restic/volumes/shop_data/dir/twin", "text\n")
	a.holds("restic/volumes/shop_data/caf\xe9\n\xff", "odd\n")
	a.holds("restic/project/compose.yaml", a.Read("compose.yaml"))
	info, err := os.Stat(a.Path("restic/volumes/shop_data/setuid"))
	a.must(err)
	a.equal("the mode from restic", info.Mode(), os.ModeSetuid|os.ModeSetgid|0o755)
}
