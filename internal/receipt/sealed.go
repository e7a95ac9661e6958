package receipt

import "github.com/holdfast/holdfast/internal/seal"

// Sealed is the image that `seal` made.
type Sealed struct {
	Image   string      `json:"image"`
	ImageID string      `json:"image_id"`
	Report  seal.Report `json:"report"`
}
