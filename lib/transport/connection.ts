import type { Socket } from 'node:net';
import { ClusterError } from '../errors.js';
import { BATCH_OVERHEAD, BatchWriter, isBatch, readBatch, type Receiver } from '../protocol/batch.js';
import { type Codec, ValueReader } from '../protocol/codec.js';
import type { Encoded } from '../protocol/encoded.js';
import { type Frame, FrameDecoder } from '../protocol/frame_decoder.js';
import { Kind } from '../protocol/messages.js';
import { decodePacket, encodePacket, type Packet } from '../protocol/packet.js';
import { within } from '../time.js';
import { flushAtEndOfTick, flushAtExit } from './outgoing.js';

/** The largest packet that a peer may send before it has proved itself. */
export const STRANGER_LIMIT = 4096;

export interface WireReceiver extends Receiver {
  /** Follows each packet's messages. */
  packetEnd(): void;
}

/** Messages in both directions: a Connection, or the adapter that speaks them in cluster-client's packets. */
export interface Wire {
  /** Comes before the first `send`. */
  use(codec: Codec, limit: number): void;
  start(receiver: WireReceiver): void;
  send(kind: Kind, id: number, tag: number, amount: number, value: Encoded | undefined): void;
}

const MARKER = Buffer.alloc(0);

/**
 * A failed write would destroy the socket with the peer's last words unread: a closing leader's say which calls it
 * never started, and an exiting follower's are one-way calls. Reading finds them, and then the end of the stream.
 */
function ignoreWriteErrors(socket: Socket): void {
  const write = socket._write.bind(socket);
  const writev = socket._writev?.bind(socket);
  socket._write = (chunk, encoding, done) => write(chunk, encoding, () => done());
  if (writev) socket._writev = (chunks, done) => writev(chunks, () => done());
}

/** One socket, for either side: single packets during the handshake, then batches of messages. */
export class Connection implements Wire {
  /** Resolves, with the reason if there is one, once nothing more can arrive. */
  readonly closed: Promise<unknown>;
  /** The id of the last batched call that was handed to the socket. Later ones cannot have reached the peer. */
  lastWrittenCall = 0;
  /** Bytes written since the peer last showed that it is awake. */
  writtenSinceHeard = 0;
  /** Called when everything queued has been written. */
  onDrain: (() => void) | undefined;

  readonly #socket: Socket;
  readonly #decoder = new FrameDecoder(STRANGER_LIMIT);
  readonly #batch = new BatchWriter();
  #state: 'open' | 'ending' | 'closed' = 'open';
  #settleClosed!: (reason: unknown) => void;
  #onFrame: ((frame: Frame) => void) | undefined;
  #held = false;
  #codec: Codec | undefined;
  #shapesSent = 0;
  #lastCall = 0;
  #flushScheduled = false;
  /** Defined while the socket is busy with an earlier write. */
  #backlog: Buffer[] | undefined;
  #backlogBytes = 0;

  constructor(socket: Socket) {
    this.#socket = socket;
    ignoreWriteErrors(socket);
    this.closed = new Promise(resolve => (this.#settleClosed = resolve));
    socket.on('data', (chunk: Buffer) => this.#receive(chunk));
    socket.on('error', error => this.#hungUp(error));
    socket.on('end', () => this.#hungUp(undefined));
    socket.on('close', () => this.destroy());
  }

  get isOpen(): boolean {
    return this.#state === 'open';
  }

  get bytesRead(): number {
    return this.#socket.bytesRead;
  }

  /** Bytes that the kernel has not taken, because the peer reads too slowly. */
  get queued(): number {
    return this.#backlog === undefined ? 0 : this.#backlogBytes;
  }

  /** Raises the size limit, once the peer is trusted. */
  allow(maxMessageSize: number): void {
    this.#decoder.limit = maxMessageSize + BATCH_OVERHEAD;
  }

  /** The next packet, or undefined if the connection closes first. */
  nextPacket(): Promise<Required<Packet> | undefined> {
    return new Promise(resolve => {
      this.onPackets(packet => {
        this.#onFrame = undefined;
        resolve(packet);
      });
      void this.closed.then(() => resolve(undefined));
    });
  }

  onPackets(handle: (packet: Required<Packet>) => void): void {
    this.#onFrame = frame => handle(decodePacket(frame));
    this.#read();
  }

  /** Two packets leave in one write, so that the peer is woken once. */
  sendPacket(packet: Packet, next?: Packet): void {
    if (this.#state === 'open') this.#write(encodePacket(packet), next && encodePacket(next));
  }

  use(codec: Codec, limit: number): void {
    this.#codec = codec;
    void this.closed.then(flushAtExit());
    this.allow(limit);
  }

  start(receiver: WireReceiver): void {
    const reader = new ValueReader();
    this.#onFrame = frame => {
      if (!isBatch(frame)) throw new ClusterError('BAD_PACKET', 'a batch was expected');
      readBatch(frame, reader, receiver);
      receiver.packetEnd();
    };
    this.#read();
  }

  /** Adds a message to the batch that leaves at the end of this tick. */
  send(kind: Kind, id: number, tag: number, amount: number, value: Encoded | undefined): void {
    if (this.#state !== 'open') return;
    if (this.#shapesSent < this.#codec!.shapes.length) this.#sendShapes(this.#codec!);
    if (kind <= Kind.Status) this.#lastCall = id;
    if (this.#batch.add(kind, id, tag, amount, value)) this.#writeBatch();
    else if (!this.#flushScheduled) {
      this.#flushScheduled = true;
      flushAtEndOfTick(this);
    }
  }

  /** While the socket is busy the batch stays open, so that a slow reader's backlog is not made of tiny packets. */
  flush(): void {
    this.#flushScheduled = false;
    if (this.#backlog === undefined && this.#batch.size > 0) this.#writeBatch();
  }

  /** Stops or resumes reading, between packets. */
  hold(held: boolean): void {
    this.#held = held;
    if (held) this.#socket.pause();
    else {
      this.#socket.resume();
      this.#read();
    }
  }

  /** Writes what is queued and waits up to `ms` for the peer to hang up, since a reset could discard it. */
  async end(ms: number): Promise<void> {
    if (this.#state === 'open') {
      if (this.#batch.size > 0) this.#writeBatch();
      this.#state = 'ending';
      for (const bytes of this.#backlog?.splice(0) ?? []) this.#socket.write(bytes);
      this.#socket.end().resume();
    }
    await within(ms, this.closed);
    this.destroy();
  }

  destroy(reason?: unknown): void {
    if (this.#state === 'closed') return;
    this.#state = 'closed';
    this.#backlog = undefined;
    this.#batch.reset(true);
    this.#socket.destroy();
    this.#settleClosed(reason);
  }

  #receive(chunk: Buffer): void {
    if (this.#state !== 'open') return;
    this.writtenSinceHeard = 0;
    this.#decoder.push(chunk);
    if (this.#onFrame !== undefined) this.#read();
    else if (this.#decoder.buffered > this.#decoder.limit) {
      this.destroy(new ClusterError('BAD_PACKET', 'the peer spoke out of turn'));
    }
  }

  /** What has arrived is read, even if it was being held back. */
  #hungUp(reason: unknown): void {
    if (this.#state === 'open' && this.#held && this.#codec) {
      this.#state = 'ending';
      for (let rest; (rest = this.#socket.read() as Buffer | null);) this.#decoder.push(rest);
      this.#read(true);
    }
    this.destroy(reason);
  }

  #read(despiteHold = false): void {
    try {
      while (this.#onFrame !== undefined && (!this.#held || despiteHold)) {
        const frame = this.#decoder.next();
        if (frame === undefined) return;
        this.#onFrame(frame);
      }
    } catch (error) {
      this.#onFrame = undefined;
      this.destroy(error);
    }
  }

  #sendShapes(codec: Codec): void {
    while (this.#shapesSent < codec.shapes.length) {
      if (this.#batch.add(Kind.Shape, 0, 0, 0, codec.encodeShape(this.#shapesSent++))) this.#writeBatch();
    }
  }

  #writeBatch(): void {
    const batch = this.#batch;
    batch.reset(this.#write(batch.seal(), batch.tail));
  }

  /** Returns whether the memory of `head` is free again. */
  #write(head: Buffer, tail: Buffer | undefined): boolean {
    this.writtenSinceHeard += head.length + (tail?.length ?? 0);
    if (this.#backlog !== undefined) {
      const copy = Buffer.concat(tail ? [head, tail] : [head]);
      this.#backlog.push(copy);
      this.#backlogBytes += copy.length;
      return true;
    }
    if (tail === undefined) this.#socket.write(head);
    else this.#writeTogether([head, tail]);
    return this.#afterWrite();
  }

  #writeTogether(parts: Buffer[]): void {
    this.#socket.cork();
    for (const part of parts) this.#socket.write(part);
    this.#socket.uncork();
  }

  #afterWrite(): boolean {
    this.lastWrittenCall = this.#lastCall;
    const unwritten = this.#socket.writableLength;
    if (unwritten === 0) return true;
    this.#backlog = [];
    this.#backlogBytes = unwritten;
    this.#socket.write(MARKER, error => error ?? this.#writeBacklog());
    return false;
  }

  #writeBacklog(): void {
    if (this.#state !== 'open') return;
    if (this.#batch.size > 0) this.#writeBatch();
    const backlog = this.#backlog!;
    this.#backlog = undefined;
    this.#writeTogether(backlog);
    if (this.#afterWrite()) this.onDrain?.();
  }
}
