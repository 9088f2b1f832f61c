package lookup

import (
	"fmt"
	"math"
	"strconv"
	"strings"
)

// Position is a place on Earth. As text it is "LATITUDE,LONGITUDE", in degrees.
type Position struct{ Latitude, Longitude float64 }

func (p Position) String() string {
	return strconv.FormatFloat(p.Latitude, 'f', -1, 64) + "," + strconv.FormatFloat(p.Longitude, 'f', -1, 64)
}

// MarshalText implements encoding.TextMarshaler.
func (p Position) MarshalText() ([]byte, error) { return []byte(p.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (p *Position) UnmarshalText(text []byte) error {
	north, east, _ := strings.Cut(string(text), ",")
	latitude, errNorth := strconv.ParseFloat(strings.TrimSpace(north), 64)
	longitude, errEast := strconv.ParseFloat(strings.TrimSpace(east), 64)
	if valid := errNorth == nil && errEast == nil && math.Abs(latitude) <= 90 && math.Abs(longitude) <= 180; !valid {
		return fmt.Errorf("position %.64q: want a latitude within ±90 and a longitude within ±180, such as \"53.35,-6.26\"", text)
	}
	*p = Position{latitude, longitude}
	return nil
}

// Kilometres returns the great-circle distance to another position.
func (p Position) Kilometres(to Position) float64 {
	const earthRadius, radians = 6371, math.Pi / 180
	north := math.Sin((to.Latitude - p.Latitude) * radians / 2)
	east := math.Sin((to.Longitude - p.Longitude) * radians / 2)
	haversine := north*north + math.Cos(p.Latitude*radians)*math.Cos(to.Latitude*radians)*east*east
	return 2 * earthRadius * math.Asin(math.Sqrt(min(haversine, 1)))
}
