package georouter

import "net/netip"

// trie maps networks to numbers above zero, a bit of the address at each level.
type trie struct {
	nodes []trieNode // the roots for IPv4 and IPv6 come first, so a child of 0 means none
}

type trieNode struct {
	children [2]int32
	value    int32
}

func newTrie() *trie { return &trie{nodes: make([]trieNode, 2)} }

// path returns an address's root, and its bits from the first byte on.
func path(ip netip.Addr) (root int32, bytes [16]byte) {
	if !ip.Is4() {
		return 1, ip.As16()
	}
	*(*[4]byte)(bytes[:]) = ip.As4()
	return 0, bytes
}

func bit(bytes *[16]byte, i int) byte { return bytes[i/8] >> (7 - i%8) & 1 }

// set returns the value that the network had before.
func (t *trie) set(network CIDR, value int) (old int) {
	prefix := netip.Prefix(network)
	at, bytes := path(prefix.Addr())
	for i := range prefix.Bits() {
		side := bit(&bytes, i)
		if t.nodes[at].children[side] == 0 {
			t.nodes[at].children[side] = int32(len(t.nodes))
			t.nodes = append(t.nodes, trieNode{})
		}
		at = t.nodes[at].children[side]
	}
	old, t.nodes[at].value = int(t.nodes[at].value), int32(value)
	return old
}

// find returns the value of the longest network that holds ip, or 0. Every address that shares
// ip's first scope bits gives the same result.
func (t *trie) find(ip netip.Addr) (value, scope int) {
	at, bytes := path(ip)
	for depth := 0; ; depth++ {
		node := &t.nodes[at]
		if node.value != 0 {
			value = int(node.value)
		}
		if node.children == [2]int32{} {
			return value, depth
		}
		if at = node.children[bit(&bytes, depth)]; at == 0 {
			return value, depth + 1
		}
	}
}

// setOf returns a trie in which the networks have the value 1.
func setOf(networks []CIDR) *trie {
	t := newTrie()
	for _, network := range networks {
		t.set(network, 1)
	}
	return t
}
