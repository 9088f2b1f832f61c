package client

import "time"

// SetLinger must be called before the first Sender closes.
func (c *Client) SetLinger(d time.Duration) { c.linger = d }
