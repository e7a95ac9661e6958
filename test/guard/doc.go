// Package guard tests the guard and the classes of volumes on real engines.
package guard
