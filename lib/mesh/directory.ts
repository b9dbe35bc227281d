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
  /** Whether a selector was applied, which leaves one peer even for a broadcast. */
  isRanked: boolean;
}

function answerOf(plan: Plan, candidates: readonly Entry[]): Answer {
  const matches = match(plan, candidates);
  return { plan, peers: best(matches), isRanked: matches.ranking !== undefined };
}

const MAX_CACHED = 1024;

/** The peers of one namespace. An answer is worked out again only after a peer that it could include has changed. */
export class Directory {
  readonly #namespace: string;
  readonly #byName = new Map<string, Entry>();
  readonly #everyone = new Group();
  readonly #applications = new Map<string, Group>();
  readonly #answers = new Map<string, { answer: Answer; version: object | undefined }>();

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
    const known = this.#answers.get(query);
    const plan = known?.answer.plan ?? unpackQuery(query);
    const group = plan.application === undefined ? this.#everyone : this.#applications.get(plan.application);
    if (known && known.version === group?.version) return known.answer;
    const answer = answerOf(plan, group ? this.#candidates(plan, group) : []);
    if (this.#answers.size >= MAX_CACHED) this.#answers.clear();
    this.#answers.set(query, { answer, version: group?.version });
    return answer;
  }

  /** The same, among the peers that have an address. */
  answerWithAddress(query: string): Answer {
    const plan = unpackQuery(query);
    const servers = this.entries.filter(({ member }) => member.address !== null);
    return answerOf(plan, servers);
  }

  #candidates({ application, clientId }: Plan, group: Group): readonly Entry[] {
    if (application === undefined || clientId === undefined) return group.entries;
    const entry = this.#byName.get(nameOf(this.#namespace, application, clientId));
    return entry ? [entry] : [];
  }
}
