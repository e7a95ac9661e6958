//go:build !unix

package sniff

import (
	"io/fs"
	"os"
)

const (
	fileFlags   = os.O_RDONLY
	folderFlags = os.O_RDONLY
)

func usageOf(info fs.FileInfo) usage { return usage{bytes: info.Size()} }
