// Package sealed tests `seal`, `run` and the guard of a sealed image, on a real engine.
package sealed
