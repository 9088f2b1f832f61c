package client

import "time"

// SetLinger sets how long a destination outlives its last Sender.
func (o *Options) SetLinger(d time.Duration) { o.linger = d }
