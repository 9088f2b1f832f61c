package gateway

import "sync"

// serial runs jobs one after another, off the goroutine that reads a connection,
// and has a goroutine only while it has jobs. Each job holds an unsettled
// delivery, so the engine's bound on those is its bound too.
type serial struct {
	spawn func(func()) bool

	mu      sync.Mutex
	jobs    []func()
	running bool
}

// run drops the job if the connection is closing.
func (s *serial) run(job func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.running = s.running || s.spawn(s.work); s.running {
		s.jobs = append(s.jobs, job)
	}
}

func (s *serial) work() {
	for {
		s.mu.Lock()
		jobs := s.jobs
		s.jobs, s.running = nil, len(jobs) > 0
		s.mu.Unlock()
		if len(jobs) == 0 {
			return
		}
		for i, job := range jobs {
			jobs[i] = nil
			job()
		}
	}
}
