<?php

declare(strict_types=1);

require __DIR__ . '/common.php';
require 'Predis/Autoloader.php';
Predis\Autoloader::register();

$node = 'tcp://127.0.0.1:' . getenv('PORT');
$connect = fn (): Predis\Client =>
    getenv('MODE') === 'cluster' ? new Predis\Client([$node], ['cluster' => 'redis']) : new Predis\Client($node);

use_the_cache($connect);
$r = $connect();
$r->zadd('scores', ['a' => 1.5]);
same($r->zrange('scores', 0, -1, ['withscores' => true]), ['a' => '1.5']);
$pipeline = $r->pipeline();
foreach (range(0, 99) as $number) {
    $pipeline->set("key:$number", $number)->get("key:$number");
}
same($pipeline->execute()[199], '99');
same($r->eval("return redis.call('INCRBY', KEYS[1], ARGV[1])", 1, 'visits', 8), 28);

// The cluster client has neither transactions nor subscriptions.
$single = new Predis\Client($node);
same($single->transaction(['watch' => 'visits'])->incr('visits')->get('visits')->execute(), [29, '29']);
same(count(iterator_to_array(new Predis\Collection\Iterator\Keyspace($single, 'key:*'), false)), 100);
$messages = $single->pubSubLoop(['subscribe' => 'news']);
same($messages->current()->kind, 'subscribe');
(new Predis\Client($node))->publish('news', 'hello');
same($messages->current()->payload, 'hello');
