<?php

declare(strict_types=1);

require __DIR__ . '/common.php';

function connect(): Redis|RedisCluster
{
    if (getenv('MODE') === 'cluster') {
        return new RedisCluster(null, ['127.0.0.1:' . getenv('PORT')]);
    }
    $redis = new Redis();
    $redis->connect('127.0.0.1', (int) getenv('PORT'));
    return $redis;
}

use_the_cache(connect(...));
[$r, $other] = [connect(), connect()];
$r->mset(['a' => 1, 'b' => 2, 'c' => 3]);
same($r->mget(['a', 'none', 'b', 'c']), ['1', false, '2', '3']);
$r->zadd('scores', 1.5, 'a');
same($r->zrange('scores', 0, -1, true), ['a' => 1.5]);

$r->watch('visits');
$other->incr('visits');
same(array_filter($r->multi()->set('visits', 0)->exec() ?: []), []);
same($r->multi()->incr('visits')->get('visits')->exec(), [22, '22']);
same($r->eval("return redis.call('INCRBY', KEYS[1], ARGV[1])", ['visits', 8], 1), 30);

ini_set('session.save_handler', getenv('MODE') === 'cluster' ? 'rediscluster' : 'redis');
ini_set('session.save_path', (getenv('MODE') === 'cluster' ? 'seed[]=' : 'tcp://') . '127.0.0.1:' . getenv('PORT'));
ini_set('redis.session.locking_enabled', '1');
for ($page = 1; $page <= 10; $page++) {
    session_start();
    same($_SESSION['pages'] = ($_SESSION['pages'] ?? 0) + 1, $page);
    session_write_close();
    $_SESSION = [];
}
