// Package deploy tests plan, up, down, status and adopt as a user runs them, on
// private engines, and compares them with plain Compose.
package deploy
