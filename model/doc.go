// Package model holds a Promela model of enrollment and deployment. Its tests
// check the model with Spin, and check the traces of enroll.Machine against it.
// docs/model.md says what is covered.
package model
