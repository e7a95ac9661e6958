// Package points tests restore points through the command line: taking them,
// going back to them, and what happens when space runs out or files rot.
package points
