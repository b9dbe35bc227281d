import { type Member, nameOf } from './member.js';
import { type Plan, unpackQuery } from './query/parse.js';
import { best, match } from './query/select.js';

interface Entry {
  member: Member;
}

/** Peers that queries scan together. */
class Group {
  readonly entries: Entry[] = [];
  /** Changes whenever an answer may have. */
  version = {};
}

export interface Answer {
  plan: Plan;
  /** The matches, or with a selector those that tie for the best. */
  peers: readonly Entry[];
}

const MAX_CACHED = 1024;

/** The peers of one namespace. An answer is worked out again only after a peer that it could include has changed. */
export class Directory {
  readonly #namespace: string;
  readonly #byName = new Map<string, Entry>();
  readonly #everyone = new Group();
  readonly #applications = new Map<string, Group>();
  readonly #answers = new Map<string, Answer & { version: object | undefined }>();

  constructor(namespace: string) {
    this.#namespace = namespace;
  }

  /** Oldest first. */
  get entries(): readonly Entry[] {
    return this.#everyone.entries;
  }

  set(member: Member): void {
    const known = this.#byName.get(member.name);
    const entry = known ?? { member };
    entry.member = member;
    this.#byName.set(member.name, entry);
    const application = this.#applications.get(member.application) ?? new Group();
    this.#applications.set(member.application, application);
    for (const group of [this.#everyone, application]) {
      if (!known) group.entries.push(entry);
      group.version = {};
    }
  }

  delete(member: Member): void {
    const entry = this.#byName.get(member.name)!;
    const application = this.#applications.get(member.application)!;
    this.#byName.delete(member.name);
    for (const group of [this.#everyone, application]) {
      group.entries.splice(group.entries.indexOf(entry), 1);
      group.version = {};
    }
    if (application.entries.length === 0) this.#applications.delete(member.application);
  }

  answer(query: string): Answer {
    let answer = this.#answers.get(query);
    if (!answer) {
      if (this.#answers.size >= MAX_CACHED) this.#answers.clear();
      this.#answers.set(query, (answer = { plan: unpackQuery(query), peers: [], version: undefined }));
    }
    const { plan } = answer;
    const group = plan.application === undefined ? this.#everyone : this.#applications.get(plan.application);
    if (answer.version !== group?.version) {
      answer.peers = group ? best(match(plan, this.#candidates(plan, group))) : [];
      answer.version = group?.version;
    }
    return answer;
  }

  /** The same, among the peers that have an address. */
  answerWithAddress(query: string): Answer {
    const plan = unpackQuery(query);
    const servers = this.entries.filter(({ member }) => member.address !== null);
    return { plan, peers: best(match(plan, servers)) };
  }

  #candidates({ application, clientId }: Plan, group: Group): readonly Entry[] {
    if (application === undefined || clientId === undefined) return group.entries;
    const entry = this.#byName.get(nameOf(this.#namespace, application, clientId));
    return entry ? [entry] : [];
  }
}
