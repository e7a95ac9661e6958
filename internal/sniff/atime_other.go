//go:build !linux

package sniff

const noAccessTime = 0
