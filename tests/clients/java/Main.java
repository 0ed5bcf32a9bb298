import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import java.util.stream.IntStream;
import redis.clients.jedis.AbstractPipeline;
import redis.clients.jedis.HostAndPort;
import redis.clients.jedis.Jedis;
import redis.clients.jedis.JedisPubSub;
import redis.clients.jedis.RedisClient;
import redis.clients.jedis.RedisClusterClient;
import redis.clients.jedis.UnifiedJedis;
import redis.clients.jedis.resps.Tuple;

/** Jedis. */
final class Main {
    private static final HostAndPort ADDRESS = new HostAndPort("127.0.0.1", Integer.parseInt(System.getenv("PORT")));

    private static void same(Object got, Object expected) {
        if (!Objects.equals(got, expected)) {
            throw new AssertionError("got " + got + ", expected " + expected);
        }
    }

    private static UnifiedJedis connect() {
        boolean isCluster = System.getenv("MODE").equals("cluster");
        return isCluster ? RedisClusterClient.create(ADDRESS) : RedisClient.create(ADDRESS);
    }

    public static void main(String[] arguments) {
        List<UnifiedJedis> clients = IntStream.range(0, 20).mapToObj(index -> connect()).toList();
        for (int index = 0; index < clients.size(); index++) {
            same(clients.get(index).incr("visits"), index + 1L);
        }
        UnifiedJedis r = clients.get(0);
        UnifiedJedis other = clients.get(1);

        for (String value : List.of("old", "\0\u00e9\r\n")) {
            r.set("hot", value);
            IntStream.range(0, 20).forEach(read -> same(other.get("hot"), value));
        }
        r.hset("hash", Map.of("a", "1", "b", "2"));
        r.zadd("scores", 1.5, "a");
        for (int read = 0; read < 5; read++) {
            same(r.get("none"), null);
            same(r.hgetAll("hash"), Map.of("a", "1", "b", "2"));
            same(r.zrangeWithScores("scores", 0, -1), List.of(new Tuple("a", 1.5)));
        }

        try (AbstractPipeline pipeline = r.pipelined()) {
            var replies = IntStream.range(0, 100).mapToObj(number -> pipeline.incrBy("key:" + number, number)).toList();
            pipeline.sync();
            IntStream.range(0, 100).forEach(number -> same(replies.get(number).get(), (long) number));
        }

        // The cluster client has no transactions.
        try (Jedis single = new Jedis(ADDRESS)) {
            single.watch("visits");
            other.incr("visits");
            for (Object expected : new Object[] {null, List.of(22L)}) {
                var transaction = single.multi();
                transaction.incr("visits");
                same(transaction.exec(), expected);
            }
        }
        same(r.eval("return redis.call('INCRBY', KEYS[1], ARGV[1])", 1, "visits", "8"), 30L);

        CompletableFuture.delayedExecutor(100, TimeUnit.MILLISECONDS).execute(() -> other.rpush("jobs", "job"));
        same(r.blpop(10, "jobs"), List.of("jobs", "job"));
        r.subscribe(new JedisPubSub() {
            @Override
            public void onSubscribe(String channel, int count) {
                other.publish(channel, "hello");
            }

            @Override
            public void onMessage(String channel, String message) {
                same(message, "hello");
                unsubscribe();
            }
        }, "news");
        same(r.get("visits"), "30");
        clients.forEach(UnifiedJedis::close);
    }
}
