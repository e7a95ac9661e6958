package decide

import (
	"path"

	"github.com/holdfast/holdfast/internal/facts"
	"github.com/holdfast/holdfast/internal/fault"
)

// These ways out are given by refusals and by the doctor alike.

// MountFolder is the way out for a database that is bound as a single file.
func MountFolder(service, file, target string) fault.WayOut {
	mount := yamlText(path.Dir(file) + ":" + path.Dir(target))
	return fault.WayOut{When: "To mount its folder in place of the file", Edit: serviceEdit(service, "volumes: ["+mount+"]"), Args: []string{"mv"}}
}

// MountDisk is the way out for data on storage that a reboot clears.
func MountDisk(service, target string) fault.WayOut {
	return mountVolume("To keep it on a volume in place of that", service, target, "mv")
}

// CarryToDisk is MountDisk for storage that holds data now. It names the
// source, since a bare `mv` leaves behind what was never enrolled.
func CarryToDisk(service, target, source string) fault.WayOut {
	way := MountDisk(service, target)
	way.Args = append(way.Args, source, service+"-data")
	return way
}

// Rescue returns the way that keeps a database found in a writable layer.
// inFile says whether a Compose file still has the container's service.
func Rescue(c facts.Container, f facts.LayerFile, inFile bool) fault.WayOut {
	return layerDatabase(c, f, inFile).WaysOut[0]
}

// MarkData is the way to have a path of a service in restore points, whatever its size.
func MarkData(service, target string) fault.WayOut {
	return fault.WayOut{When: "To have it copied", Edit: serviceEdit(service, "x-holdfast:", "  data: ["+yamlText(target)+"]"), Args: []string{"up"}}
}

// Reattach returns the edit that mounts an existing volume by its name. Without
// a key, it takes the place of an anonymous volume.
func Reattach(service, target, key, volume string) string {
	var edit string
	if key == "" {
		key = service + "-found"
		edit = serviceEdit(service, "volumes: ["+yamlText(key+":"+target)+"]") + "\n"
	}
	return edit + "volumes:\n  " + key + ":\n    external: true\n    name: " + volume
}
