import { NOW, script, type Script } from '../../redis/script.js';
import { FORMAT } from './storage.js';

/**
 * The keys of a store, in the order in which every script takes them.
 *
 *   meta      hash    format; stamp, which is new for each store; id, the stamp and a part that is new after a loss;
 *                     head and mark, of the last entry; base, chunks and size, of the snapshot; growth, of the log
 *                     since then; trimmed, the last entry dropped; roll; imported; lost; and the ids that have ended
 *   log       stream  entry n has the id `n-0` and one field: its mark, which starts with the stamp
 *   snapshot  hash    the chunks, by index
 *   upload    hash    the next snapshot while its `owner` sends it
 *   hosts     zset    the leaders, scored by when their leases end
 */
export const KEYS = ['meta', 'log', 'snapshot', 'upload', 'hosts'] as const;

/** Every script but OPEN answers with the log's last entry and then its own results, or with why the data is lost. */
export type Reply = [head: number, mark: string, ...results: unknown[]] | string;

const UPLOAD_TIMEOUT = 30_000;

const KEY_NAMES = `local ${KEYS.join(', ')} = unpack(KEYS)`;

/**
 * Takes whether to make a missing store, and a random word. Gives its format and id. A store with no entry yet counts
 * as missing: it is what an import leaves until its last step.
 */
export const OPEN = script(`${KEY_NAMES}
if redis.call('HEXISTS', meta, 'lost') == 1 then return { '${FORMAT}', '' } end
if redis.call('HEXISTS', meta, 'format') == 0 then
  if redis.call('EXISTS', log, snapshot) > 0 then return { 'damaged', '' } end
  if ARGV[1] ~= 'true' then return { 'absent', '' } end
  redis.call('HSET', meta, 'format', ${FORMAT}, 'stamp', ARGV[2], 'head', 0, 'mark', '', 'base', 0, 'chunks', 0, 'size', 0, 'growth', 0, 'trimmed', 0)
end
local format = redis.call('HGET', meta, 'format')
if format ~= '${FORMAT}' then return { format, '' } end
if ARGV[1] ~= 'true' and redis.call('HGET', meta, 'head') == '0' then return { 'absent', '' } end
redis.call('HSETNX', meta, 'id', redis.call('HGET', meta, 'stamp') .. '-' .. ARGV[2])
return { format, redis.call('HGET', meta, 'id') }`);

/**
 * The first three arguments say what the caller has seen: the store's id, and an entry's number and mark. If that is
 * no longer there, the loss is written down, so that processes which never saw the data refuse the store too.
 * It is written once for each id, or a straggler would undo the operator's decision to carry on.
 */
const GUARD = `${KEY_NAMES}
local id, head, mark, base, chunks, trimmed, lost, imported = unpack(
  redis.call('HMGET', meta, 'id', 'head', 'mark', 'base', 'chunks', 'trimmed', 'lost', 'imported'))
local seen = tonumber(ARGV[2])
head, base, chunks, trimmed = tonumber(head), tonumber(base), tonumber(chunks), tonumber(trimmed)
local function lose(why)
  if redis.call('HSETNX', meta, 'ended ' .. ARGV[1], 1) == 1 then
    if id then redis.call('HSET', meta, 'ended ' .. id, 1) end
    redis.call('HSET', meta, 'lost', why)
    redis.call('HDEL', meta, 'id', 'imported')
  end
  return why
end
if lost then return lost end
if id ~= ARGV[1] then return imported and 'an import has replaced it' or lose('the store that was there is gone') end
if head < seen then return lose('its log ends at entry ' .. head .. ', and had reached entry ' .. seen) end
if head > trimmed and redis.call('EXISTS', log) == 0 then return lose('the key ' .. log .. ' is gone') end
if chunks > 0 and redis.call('EXISTS', snapshot) == 0 then return lose('the key ' .. snapshot .. ' is gone') end
local a, b, c, d = unpack(ARGV, 4)
`;

function guarded(body: string, options?: { grows: boolean }): Script {
  return script(GUARD + body, options);
}

export const HEAD = guarded('return { head, mark }');

/** A log that was rolled back may have grown as long again, but with other marks. */
export const VERIFY = guarded(`
local entry = seen > trimmed and redis.call('XRANGE', log, seen, seen)[1]
if entry and entry[2][1] ~= ARGV[3] then return lose('entry ' .. seen .. ' of its log has been replaced') end
return { head, mark }`);

/** Takes a mark and an entry. */
export const APPEND = guarded(
  `
redis.call('XADD', log, (head + 1) .. '-0', a, b)
redis.call('HSET', meta, 'head', head + 1, 'mark', a)
redis.call('HINCRBY', meta, 'growth', #b + 256)
return { head + 1, a }`,
  { grows: true },
);

/** Takes an index. Gives the snapshot's position, its number of chunks, and that chunk. */
export const CHUNK = guarded(`return { head, mark, base, chunks, redis.call('HGET', snapshot, a) }`);

/**
 * Takes a host and a position. Gives 1 if that host is to send its snapshot: all hosts offer one at about the same
 * time, and only the first is wanted.
 */
export const CLAIM = guarded(`
local size, growth = unpack(redis.call('HMGET', meta, 'size', 'growth'))
local isDue = tonumber(b) > base and growth * 2 >= math.max(tonumber(size), 4 * 2 ^ 20)
if not (isDue or head == 0) or redis.call('HSETNX', upload, 'owner', a) == 0 then return { head, mark, 0 } end
redis.call('PEXPIRE', upload, ${UPLOAD_TIMEOUT})
return { head, mark, 1 }`);

const OWNER = `if redis.call('HGET', upload, 'owner') ~= a then return { head, mark, 0 } end`;

/** Takes a host, an index and a chunk. */
export const UPLOAD = guarded(
  `${OWNER}
redis.call('HSET', upload, b, c)
redis.call('PEXPIRE', upload, ${UPLOAD_TIMEOUT})
return { head, mark, 1 }`,
  { grows: true },
);

/**
 * Takes a host, a position, a size, and whether this is an import. The log since the snapshot before is kept, for
 * hosts that are a little behind.
 */
export const COMMIT = guarded(`${OWNER}
if d == 'import' then
  if head > 0 then
    redis.call('DEL', upload)
    return { head, mark, 0 }
  end
  head, trimmed = tonumber(b), b
  redis.call('HSET', meta, 'head', head, 'imported', 1)
else
  trimmed = base
  redis.call('XTRIM', log, 'MINID', base + 1)
end
redis.call('UNLINK', snapshot)
redis.call('RENAME', upload, snapshot)
redis.call('PERSIST', snapshot)
redis.call('HSET', meta, 'base', b, 'chunks', redis.call('HLEN', snapshot) - 1, 'size', c, 'growth', 0, 'trimmed', trimmed)
return { head, mark, 1 }`);

const ROLL = `local function roll() redis.call('HINCRBY', meta, 'roll', 1) end`;

/**
 * Takes a member, a lease and the `roll` that the caller knows, which counts changes of membership. Gives the present
 * one and, only if that differs, the members: so a beat costs the same however many hosts there are.
 */
export const BEAT = guarded(`${NOW}
${ROLL}
if redis.call('ZADD', hosts, now + b, a) + redis.call('ZREMRANGEBYSCORE', hosts, '-inf', now) > 0 then roll() end
redis.call('PEXPIRE', hosts, b)
local present = redis.call('HGET', meta, 'roll')
return { head, mark, present, present ~= c and redis.call('ZRANGE', hosts, 0, -1) }`);

/** Takes a member, and ends its lease. */
export const RELEASE = guarded(`${ROLL}
if redis.call('ZREM', hosts, a) > 0 then roll() end
return { head, mark }`);
