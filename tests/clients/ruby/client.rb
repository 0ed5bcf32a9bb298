# frozen_string_literal: true

require 'redis'

url = "redis://127.0.0.1:#{ENV.fetch('PORT')}"
same = ->(got, expected) { raise "got #{got.inspect}, expected #{expected.inspect}" unless got == expected }

clients = Array.new(20) { ENV.fetch('MODE') == 'cluster' ? Redis.new(cluster: [url]) : Redis.new(url: url) }
same.call(clients.map { |client| client.incr('visits') }, (1..20).to_a)
r, other = clients

['old', "\0é\r\n"].each do |value|
  r.set('hot', value, ex: 60)
  20.times { same.call(other.get('hot').b, value.b) }
end
r.hset('hash', a: 1, b: 2)
r.zadd('scores', 1.5, 'a')
5.times do
  same.call(r.get('none'), nil)
  same.call(r.hgetall('hash'), { 'a' => '1', 'b' => '2' })
  same.call(r.zrange('scores', 0, -1, with_scores: true), [['a', 1.5]])
end

replies = r.pipelined { |pipeline| 100.times { |number| pipeline.incrby("key:#{number}", number) } }
same.call(replies, (0..99).to_a)
same.call(r.scan_each(match: 'key:*').to_a.uniq.size, 100)

r.watch('visits')
other.incr('visits')
same.call(r.multi { |transaction| transaction.set('visits', 0) }, nil)
same.call(r.multi { |transaction| transaction.incr('visits') }, [22])
same.call(r.eval("return redis.call('INCRBY', KEYS[1], ARGV[1])", ['visits'], [8]), 30)

Thread.new { sleep(0.1) && other.rpush('jobs', 'job') }
same.call(r.blpop('jobs', timeout: 10), %w[jobs job])
r.subscribe('news') do |on|
  on.subscribe { other.publish('news', 'hello') }
  on.message { |_, message| same.call(message, 'hello') || r.unsubscribe }
end
same.call(r.get('visits'), '30')
