import type cluster from '../index.js';

export interface BusOptions extends Pick<
  cluster.ClusterOptions,
  'scope' | 'port' | 'secret' | 'isLeader' | 'singleMode' | 'maxWaitTime' | 'logger'
> {
  /** How long `open`, `publish` and `subscribe` wait for the broker before they reject. Default 30000 ms. */
  timeout?: number;
  /** A broker that is silent for three of these is taken for lost. Default 5000 ms. */
  pingInterval?: number;
}

/** The topics of a bus that declares none. */
export type AnyTopics = Record<string, unknown>;

type LevelMatches<Wanted, Level> = Wanted extends '+' | '*' | Level ? true : false;

/** Whether a pattern matches a topic. A `${string}` in the topic stands for one level. */
type Matches<Pattern, Topic> = Pattern extends '#'
  ? true
  : Pattern extends `${infer Wanted}/${infer MoreWanted}`
    ? Topic extends `${infer Level}/${infer More}`
      ? LevelMatches<Wanted, Level> extends true
        ? Matches<MoreWanted, More>
        : false
      : MoreWanted extends '#'
        ? LevelMatches<Wanted, Topic>
        : false
    : Topic extends `${string}/${string}`
      ? false
      : LevelMatches<Pattern, Topic>;

/** The declared topics that a pattern matches; all of them if the pattern is known only at run time. */
export type Matching<Topics, Pattern extends string> = keyof {
  [
    Topic in keyof Topics as string extends Pattern | Topic
      ? Topic
      : Matches<Pattern, Topic> extends true
        ? Topic
        : never
  ]: unknown;
} &
  keyof Topics &
  string;

/** A union that `topic` narrows. */
export type Message<Topics = AnyTopics, Topic extends keyof Topics = keyof Topics & string> = Topic extends unknown
  ? { topic: Topic; value: Topics[Topic] }
  : never;

export interface Subscription<Item = Message> extends AsyncIterable<Item> {
  readonly pattern: string;
  /** No listener call follows this one. A loop ends after the messages that it has yet to read. */
  unsubscribe(): Promise<void>;
}

/** Messages may have been missed up to now. The subscriptions are live again. */
export interface Gap {
  /** The broker was away, the leader changed, or this reader fell too far behind. */
  reason: 'broker' | 'leader' | 'slow';
  /** Set if only the loop over one subscription is affected. */
  pattern?: string;
}

export interface BusEvents {
  gap: [gap: Gap];
  /** The connection to the broker was lost, and is being made again. */
  disconnect: [error: Error];
  /** A listener threw, or the broker ended a subscription. Logged if nobody listens. */
  error: [error: unknown];
}
