// Command etcd is the etcd server, built from its Go module: the packaged
// releases are too old for the API server's watch-list requests.
package main

import (
	"os"

	"go.etcd.io/etcd/server/v3/etcdmain"
)

func main() {
	etcdmain.Main(os.Args)
}
