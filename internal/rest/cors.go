package rest

import (
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
)

// CheckOrigin reports what is wrong with an entry for [CORS], if anything.
func CheckOrigin(origin string) error {
	if origin == "*" {
		return nil
	}
	u, err := url.Parse(origin)
	if err != nil || u.Scheme == "" || u.Host == "" || strings.Contains(origin, "*") {
		return fmt.Errorf(`%q is not an origin such as https://shop.example.com, or "*"`, origin)
	}
	host := strings.TrimSuffix(u.Host, map[string]string{"http": ":80", "https": ":443"}[u.Scheme])
	if sent := u.Scheme + "://" + host; !strings.EqualFold(origin, sent) {
		return fmt.Errorf("%q would never match; a browser calls that origin %q", origin, sent)
	}
	return nil
}

// CORS lets pages from these origins ("*" for any) call next and read its whole
// answer. They still need a token: no cookie or address gives a right.
func CORS(origins []string, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		origin := r.Header.Get("Origin")
		allowed := origin != "" && slices.ContainsFunc(origins, func(o string) bool { return o == "*" || strings.EqualFold(o, origin) })
		preflight := r.Method == http.MethodOptions && r.Header.Get("Access-Control-Request-Method") != ""
		switch {
		case preflight && allowed:
			h := w.Header()
			allow(h, origin)
			h.Set("Access-Control-Allow-Methods", "GET, POST, PUT, DELETE")
			// Whatever is asked for, since each custom property is a header.
			h["Access-Control-Allow-Headers"] = r.Header.Values("Access-Control-Request-Headers")
			h.Set("Access-Control-Max-Age", "7200")
			w.WriteHeader(http.StatusNoContent)
		case preflight:
			Refuse(w, r, http.StatusForbidden, fmt.Sprintf("pages from %.300q may not call here; add that origin to cors-origins", origin))
		case allowed:
			shared := &sharedResponse{ResponseWriter: w, origin: origin}
			next.ServeHTTP(shared, r)
			shared.start()
		default:
			next.ServeHTTP(w, r)
		}
	})
}

// allow echoes the origin, as the JavaScript SDK asks with credentials, and a
// browser then takes no wildcard.
func allow(h http.Header, origin string) {
	h.Set("Access-Control-Allow-Origin", origin)
	h.Set("Access-Control-Allow-Credentials", "true")
	h.Add("Vary", "Origin")
}

// sharedResponse shows a page whichever headers the handler turns out to set.
type sharedResponse struct {
	http.ResponseWriter
	origin  string
	started bool
}

func (s *sharedResponse) start() {
	if !s.started {
		s.WriteHeader(http.StatusOK)
	}
}

func (s *sharedResponse) WriteHeader(status int) {
	if s.started = status >= http.StatusOK; s.started {
		h := s.Header()
		h.Set("Access-Control-Expose-Headers", strings.Join(slices.Sorted(maps.Keys(h)), ", "))
		allow(h, s.origin)
	}
	s.ResponseWriter.WriteHeader(status)
}

func (s *sharedResponse) Write(b []byte) (int, error) {
	s.start()
	return s.ResponseWriter.Write(b)
}

// Unwrap is for [http.ResponseController].
func (s *sharedResponse) Unwrap() http.ResponseWriter { return s.ResponseWriter }
