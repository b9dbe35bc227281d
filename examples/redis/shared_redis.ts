import { createClient } from '@redis/client';
import cluster from 'cluster-baton';

/** The real client. Only the leader builds one. */
class RedisConnection {
  readonly #redis;
  readonly #connected: Promise<unknown>;

  constructor(url: string) {
    this.#redis = createClient({ url }).on('error', (error: Error) => console.error(`redis: ${error.message}`));
    this.#connected = this.#redis.connect();
  }

  async ready(): Promise<void> {
    await this.#connected;
  }

  async get(key: string): Promise<string | null> {
    return this.#redis.get(key);
  }

  async increment(key: string): Promise<number> {
    return this.#redis.incr(key);
  }

  async close(): Promise<void> {
    await this.#redis.close();
  }
}

/** The methods keep their types. A read is safe to send again after a leader's crash; an increment is not. */
export function sharedRedis(url: string) {
  return cluster(RedisConnection).delegate('get', 'invoke', { idempotent: true }).create(url);
}
