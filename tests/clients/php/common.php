<?php

declare(strict_types=1);

function same(mixed $got, mixed $expected): void
{
    if ($got !== $expected) {
        throw new RuntimeException('got ' . var_export($got, true) . ', expected ' . var_export($expected, true));
    }
}

/** Uses the commands that both libraries spell alike, and leaves `visits` at 20. */
function use_the_cache(Closure $connect): void
{
    $clients = array_map(fn (): object => $connect(), range(1, 20));
    same(array_map(fn (object $client): int => $client->incr('visits'), $clients), range(1, 20));
    [$r, $other] = $clients;
    foreach (['old', "\0\xff\r\n"] as $value) {
        $r->setex('hot', 60, $value);
        same(array_map(fn (): string => $other->get('hot'), range(1, 20)), array_fill(0, 20, $value));
    }
    $r->hmset('hash', ['a' => 1, 'b' => 2]);
    for ($read = 0; $read < 5; $read++) {
        same($r->hgetall('hash'), ['a' => '1', 'b' => '2']);
    }
    $other->rpush('jobs', 'job');
    same($r->blpop(['jobs'], 10), ['jobs', 'job']);
}
