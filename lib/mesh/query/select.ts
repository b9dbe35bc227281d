import type { Member } from '../member.js';
import { hashOf, scramble } from './hash.js';
import type { Plan, Ranking } from './parse.js';
import { compare, isVersion } from './versions.js';

/** A peer, or something that belongs to one. */
export interface Candidate {
  readonly member: Member;
}

export interface Matches<Each> {
  all: Each[];
  /** The selector that is still to be applied to them. */
  ranking: Ranking | undefined;
}

function admits({ application, clientId, restricted }: Plan, member: Member): boolean {
  return (
    (restricted || !member.restricted) &&
    (application === undefined || application === member.application) &&
    (clientId === undefined || clientId === member.clientId)
  );
}

function canRank({ kind, read }: Ranking, member: Member): boolean {
  const value = read(member.metadata);
  return typeof value === 'number' || (kind !== '$avg' && isVersion(value));
}

export function isMatch(plan: Plan, member: Member): boolean {
  return admits(plan, member) && plan.test(member.metadata) && (!plan.ranking || canRank(plan.ranking, member));
}

export function match<Each extends Candidate>(plan: Plan, candidates: readonly Each[]): Matches<Each> {
  const all = candidates.filter(({ member }) => isMatch(plan, member));
  if (all.length > 0 || !plan.optional) return { all, ranking: plan.ranking };
  return { all: candidates.filter(({ member }) => admits(plan, member)), ranking: undefined };
}

/** Dividing first rounds more, so it is kept for sums that overflow. */
function meanOf(values: number[]): number {
  const mean = values.reduce((sum, value) => sum + value, 0) / values.length;
  return Number.isFinite(mean) ? mean : values.reduce((sum, value) => sum + value / values.length, 0);
}

/** Those that tie for the best value. Where some have numbers and some versions, the numbers count. */
export function best<Each extends Candidate>({ all, ranking }: Matches<Each>): Each[] {
  if (!ranking || all.length < 2) return all;
  let values = all.map(({ member }) => ranking.read(member.metadata));
  if (ranking.kind === '$avg') {
    const mean = meanOf(values as number[]);
    values = (values as number[]).map(value => Math.abs(value - mean));
  }
  const sign = ranking.kind === '$max' ? -1 : 1;
  let top = values.find(value => typeof value === 'number') ?? values[0];
  for (const value of values) if (sign * compare(value, top) < 0) top = value;
  return all.filter((_, index) => values[index] === top || compare(values[index], top) === 0);
}

/** Rendezvous hashing: each peer scores the key by its own name alone, so its leaving moves only the keys it had. */
export function ownerOf<Each extends Candidate>(key: string, candidates: readonly Each[]): Each | undefined {
  const hash = hashOf(key, 0);
  let owner: Each | undefined;
  let highest = -Infinity;
  for (const candidate of candidates) {
    const { seeds, name } = candidate.member;
    const score = scramble(scramble(hash ^ seeds[0]) ^ seeds[1]);
    if (score < highest || (score === highest && name < owner!.member.name)) continue;
    owner = candidate;
    highest = score;
  }
  return owner;
}
