import type { Json } from '../../state/json.js';

/** The metadata of a mesh that has not been given a type. Any path and value compiles. */
export type Metadata = Record<string, Json>;

type Escape<Key extends string, From extends string, To extends string> = Key extends `${infer A}${From}${infer B}`
  ? `${A}${To}${Escape<B, From, To>}`
  : Key;
type Segment<Key extends string | number> = Escape<Escape<`${Key}`, '~', '~0'>, '/', '~1'>;

/** Every path into `Value`, each with the type found there. Past six levels, any path and value will do. */
type Fields<Value, Path extends string = '', Depth extends 0[] = []> = Json extends Value
  ? [`${Path}/${string}`, Json]
  : Value extends object
    ? Depth['length'] extends 6
      ? [`${Path}/${string}`, Json]
      : Value extends readonly (infer Item)[]
        ? FieldsFrom<Item, `${Path}/${number}`, Depth>
        : {
            [Key in keyof Value]-?: FieldsFrom<Value[Key], `${Path}/${Segment<Key & (string | number)>}`, Depth>;
          }[keyof Value]
    : never;
type FieldsFrom<Value, Path extends string, Depth extends 0[]> =
  [Path, Exclude<Value, undefined>] | Fields<Exclude<Value, undefined>, Path, [...Depth, 0]>;

/** The paths at which a `Wanted` may be found. */
type PathTo<Wanted, Field> = Field extends [infer Path, infer Value]
  ? [Extract<Value, Wanted> | Extract<Wanted, Value>] extends [never]
    ? never
    : Path
  : never;

type Operand<Value, All> = { value: Value } | { path: PathTo<Value, All>; default?: Value };
type Ordered<Value> = Value extends number ? number : Value extends string ? string : never;
type Contained<Value> = Value extends readonly (infer Item)[] ? Item : Value extends object ? keyof Value : never;
type Test<Path, Op, Value, All> = [Value] extends [never] ? never : { path: Path; op: Op; to: Operand<Value, All> };

type Comparison<Field, All = Field> = Field extends [infer Path, infer Value]
  ? | Test<Path, '$eq' | '$ne', Value, All>
    | Test<Path, '$gt' | '$gte' | '$lt' | '$lte', Ordered<Value>, All>
    | Test<Path, '$in' | '$nin', readonly Value[], All>
    | Test<Path, '$contains' | '$ncontains', Contained<Value>, All>
  : never;

export type Condition<Meta = Metadata> =
  Comparison<Fields<Meta>> | { op: '$and' | '$or' | '$nor'; with: readonly Condition<Meta>[] };

/** A path, or a top-level key without its slash. */
type Rankable<Meta, Wanted> =
  | PathTo<Wanted, Fields<Meta>>
  | { [Key in keyof Meta]-?: PathTo<Wanted, [Key, Exclude<Meta[Key], undefined>]> }[keyof Meta];

export type Selector<Meta = Metadata> =
  | { $min: Rankable<Meta, number | string> }
  | { $max: Rankable<Meta, number | string> }
  | { $avg: Rankable<Meta, number> };

/** Which peers of the caller's namespace are meant. The empty query means all that are not restricted. */
export interface Query<Meta = Metadata> {
  application?: string;
  clientId?: string;
  /** Admits restricted peers as well. */
  restricted?: boolean;
  /** All must hold. */
  ops?: readonly Condition<Meta>[];
  /** Leaves the peer with the lowest value, the highest, or the one nearest the mean. */
  selector?: Selector<Meta>;
  /** The same key picks the same peer, for as long as that peer matches and no other begins to. */
  key?: string;
  /** If nobody matches, tries again without `ops` and `selector`. */
  optional?: boolean;
  /** If nobody matches, the message is dropped with no error. */
  droppable?: boolean;
}
