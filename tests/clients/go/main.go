// Redigo, and in cluster mode redisc on top of it.
package main

import (
	"fmt"
	"log"
	"os"
	"time"

	"github.com/gomodule/redigo/redis"
	"github.com/mna/redisc"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Panic(err)
	}
	return value
}

func same(got any, expected string) {
	if fmt.Sprint(got) != expected {
		log.Panicf("got %v, expected %s", got, expected)
	}
}

func connect() redis.Conn {
	address := "127.0.0.1:" + os.Getenv("PORT")
	if os.Getenv("MODE") != "cluster" {
		return must(redis.Dial("tcp", address))
	}
	cluster := &redisc.Cluster{StartupNodes: []string{address}}
	same(cluster.Refresh(), "<nil>")
	return cluster.Get()
}

func main() {
	clients := make([]redis.Conn, 20)
	for index := range clients {
		clients[index] = connect()
		same(must(clients[index].Do("INCR", "visits")), fmt.Sprint(index+1))
	}
	r, other := clients[0], clients[1]

	for _, value := range []string{"old", "\x00\xff\r\n"} {
		must(r.Do("SET", "hot", value, "EX", 60))
		for read := 0; read < 20; read++ {
			same(must(redis.String(other.Do("GET", "hot"))), value)
		}
	}
	must(r.Do("HSET", "hash", "a", 1, "b", 2))
	must(r.Do("ZADD", "scores", 1.5, "a"))
	for read := 0; read < 5; read++ {
		same(must(r.Do("GET", "none")), "<nil>")
		same(must(redis.IntMap(r.Do("HGETALL", "hash"))), "map[a:1 b:2]")
		same(must(redis.Strings(r.Do("ZRANGE", "scores", 0, -1, "WITHSCORES"))), "[a 1.5]")
	}

	for number := 0; number < 100; number++ {
		same(r.Send("INCRBY", fmt.Sprint("key:", number), number), "<nil>")
	}
	same(must(redis.Ints(r.Do("")))[99], "99")

	must(r.Do("WATCH", "visits"))
	must(other.Do("INCR", "visits"))
	for _, result := range []string{"<nil>", "[22]"} {
		must(r.Do("MULTI"))
		must(r.Do("INCR", "visits"))
		same(must(r.Do("EXEC")), result)
	}
	same(must(redis.NewScript(1, "return redis.call('INCRBY', KEYS[1], ARGV[1])").Do(r, "visits", 8)), "30")

	time.AfterFunc(100*time.Millisecond, func() { must(clients[2].Do("RPUSH", "jobs", "job")) })
	same(must(redis.Strings(r.Do("BLPOP", "jobs", 10))), "[jobs job]")
	subscriber := redis.PubSubConn{Conn: r}
	same(subscriber.Subscribe("news"), "<nil>")
	same(subscriber.Receive(), "{subscribe news 1}")
	must(other.Do("PUBLISH", "news", "hello"))
	same(string(subscriber.Receive().(redis.Message).Data), "hello")
}
