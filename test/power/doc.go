// Package power tests that what was acknowledged is there after a power loss, and
// that nothing is there in part. Each sync in the product is needed by one of
// these tests or of package store's; `make mutate` shows which.
package power
