// Package doctor tests `holdfast doctor` on real engines: it follows each
// printed fix, does what would have lost the data, and reads the data back.
package doctor
