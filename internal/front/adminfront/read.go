package adminfront

import (
	"encoding/xml"
	"errors"
	"io"
	"net/http"
	"strings"

	"golang.org/x/text/encoding/htmlindex"

	"github.com/twinbus/twinbus/internal/fault"
)

// maxBody has room for the largest rule, even with every character escaped.
const maxBody = 512 << 10

// element is a request's XML. The SDKs differ in their prefixes and in the order
// of their elements, so only local names count. A nil element is an absent one.
type element struct {
	XMLName    xml.Name
	Attributes []xml.Attr `xml:",any,attr"`
	Text       string     `xml:",chardata"`
	Children   []*element `xml:",any"`
}

// readContent returns the element that holds a request's description.
func (c *call) readContent() (*element, error) {
	content, err := parseEntry(http.MaxBytesReader(c.w, c.r.Body, maxBody))
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return nil, fault.BadArgument.Errorf("the request's body is longer than %d bytes", maxBody)
	}
	if err != nil {
		return nil, fault.BadArgument.Errorf("the request's body is not an ATOM entry: %.300v", err)
	}
	return content, nil
}

func parseEntry(body io.Reader) (*element, error) {
	decoder := xml.NewDecoder(body)
	decoder.CharsetReader = func(label string, input io.Reader) (io.Reader, error) {
		encoding, err := htmlindex.Get(label)
		if err != nil {
			return nil, err
		}
		return encoding.NewDecoder().Reader(input), nil
	}
	var root element
	switch err := decoder.Decode(&root); {
	case errors.Is(err, io.EOF):
		return nil, errors.New("it holds no XML")
	case err != nil:
		return nil, err
	case root.XMLName.Local != "entry" || root.child("content") == nil:
		return nil, errors.New("it must be an <entry> with a <content>")
	}
	return root.child("content"), nil
}

// all returns the children of one name, less those that say they are nil.
func (e *element) all(name string) (found []*element) {
	if e == nil {
		return nil
	}
	for _, child := range e.Children {
		if child.XMLName.Local == name && child.attribute("nil") != "true" {
			found = append(found, child)
		}
	}
	return found
}

func (e *element) child(name string) *element {
	if found := e.all(name); len(found) > 0 {
		return found[0]
	}
	return nil
}

// text returns a child's text exactly, and word without the space around it.
func (e *element) text(name string) string {
	if child := e.child(name); child != nil {
		return child.Text
	}
	return ""
}

func (e *element) word(name string) string { return strings.TrimSpace(e.text(name)) }

func (e *element) attribute(name string) string {
	for _, a := range e.Attributes {
		if a.Name.Local == name && a.Name.Space != "xmlns" {
			return a.Value
		}
	}
	return ""
}

// schemaType returns the element's type attribute, without the type's prefix.
func (e *element) schemaType() string {
	name := e.attribute("type")
	return name[strings.LastIndexByte(name, ':')+1:]
}
