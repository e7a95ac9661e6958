package ui

import "testing"

func TestCommandsRepeatDockersFlags(t *testing.T) {
	d := &Docker{Config: []string{"--config", "/my config"}, Engine: []string{"--context", "prod"}}
	const anywhere, here = "docker --config '/my config'", "docker --config '/my config' --context prod"
	for line, want := range map[string]string{
		"":                                    "",
		"holdfast -p holdfast up":             here + " holdfast -p holdfast up",
		"docker stop a && docker cp docker b": here + " stop a && " + here + " cp docker b",
		"rm docker":                           "rm docker",
		`cd 'it'"'"'s && docker x' && holdfast up`:      `cd 'it'"'"'s && docker x' && ` + here + " holdfast up",
		"DOCKER_HOST='' DOCKER_CONTEXT=new holdfast up": "DOCKER_HOST='' DOCKER_CONTEXT=new " + anywhere + " holdfast up",
	} {
		if got := d.command(line); got != want {
			t.Errorf("%s\n got %s\nwant %s", line, got, want)
		}
	}
}
