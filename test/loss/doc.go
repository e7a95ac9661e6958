// Package loss tries each known way of losing data with Compose on a real
// engine, and follows every way out as it is printed. docs/loss.md lists them.
package loss
