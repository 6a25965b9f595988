// Types for the checker alone. scripts/check-studio makes "#openapi" from the server's OpenAPI document.
import type { components, paths } from "#openapi";

type Method = "get" | "post" | "put" | "patch" | "delete";
type Operation<R extends string, M extends Method> = `/v1/${R}` extends keyof paths ? paths[`/v1/${R}`][M] : never;
type JsonOf<T> = T extends { content: { "application/json": infer Json } } ? Json : null;
type Given<T> = [NonNullable<T>] extends [never] ? unknown : NonNullable<T>;
type Parameters<O> = O extends { parameters: { path?: infer P; query?: infer Q } } ? Given<P> & Given<Q> : never;
type Body<O> = O extends { requestBody?: { content: infer C } }
  ? C extends { "application/json": infer Json }
    ? Json
    : FormData | undefined
  : undefined;
type Tag<S> = S extends `${infer Name}.${string}` ? Name : S;

declare global {
  /** The API's records, by the names of their schemas. */
  type Api = components["schemas"];
  type Route<M extends Method> = {
    [P in keyof paths]: paths[P] extends Record<M, object> ? (P extends `/v1/${infer R}` ? R : never) : never;
  }[keyof paths];
  type Params<R extends string, M extends Method> = Parameters<Operation<R, M>>;
  type Answer<R extends string, M extends Method> =
    Operation<R, M> extends { responses: infer A } ? JsonOf<A[keyof A & (200 | 201 | 202 | 204)]> : never;

  interface RequestOptions<P> {
    params?: P;
    headers?: Record<string, string>;
    signal?: AbortSignal;
    keepalive?: boolean;
  }
  type Read<M extends Method> = <R extends Route<M>>(route: R, params?: Params<R, M>) => Promise<Answer<R, M>>;
  type Write<M extends Method> = <R extends Route<M>>(
    route: R,
    body?: Body<Operation<R, M>>,
    options?: RequestOptions<Params<R, M>>,
  ) => Promise<Answer<R, M>>;

  type ListRoute = { [R in Route<"get">]: Answer<R, "get"> extends { data: unknown[] } ? R : never }[Route<"get">];
  type Item<R extends string> = Answer<R, "get"> extends { data: (infer T)[] } ? T : never;
  type ListPage = { data: any[] } & Partial<Omit<Api["ApprovalPage"], "data">>;

  /** What a page is given: its address, and a signal that is aborted when it is thrown away. */
  type Place = import("./lib/place.js").Place;
  type Values = Record<string, string>;

  interface Filter {
    name: string;
    label: string;
    /** Pairs of a value and its label. With them the filter is a menu, and without them a text box. */
    options?: string[][];
    initial?: string;
    type?: string;
    placeholder?: string;
    /** It is folded under "More filters". */
    more?: boolean;
  }

  /** A row that updates itself. If it has `gone`, it stays in place after its item has left the list. */
  interface LiveRow<T> {
    element: HTMLElement;
    update(item: T): void;
    gone?(): unknown;
  }

  interface ListOptions<R extends ListRoute> {
    route: R;
    noun: string;
    row(item: Item<R>): HTMLElement | LiveRow<Item<R>>;
    none(values: Values, isFiltered: boolean): Node;
    /** The kinds of change after which it is read again. */
    changes?: string[];
    filters?: Filter[];
    /** The route's parameters. By default they are the filters' values. */
    query?(values: Record<string, any>): Params<R, "get">;
    key?(item: Item<R>): string;
    count?(text: string, number: number): string;
    /** Rows are cards, and a live update never puts one above another. */
    cards?: boolean;
    /** The label of the button that removes rows that have gone. */
    clear?: string;
    header?: Node;
    tools?: unknown[];
    onLoad?(values: Values, query: Params<R, "get">): void;
    onArrive?(items: Item<R>[]): unknown;
    onGone?(items: Item<R>[]): unknown;
  }

  /** The element that `h("input.code")` makes. */
  type ElementOf<S> = Tag<S> extends keyof HTMLElementTagNameMap ? HTMLElementTagNameMap[Tag<S>] : HTMLElement;

  interface JSON {
    rawJSON(text: string): unknown;
    parse(text: string, reviver: (key: string, value: any, context?: { source: string }) => any): any;
  }
  interface ParentNode {
    querySelector(selectors: string): HTMLElement | null;
    querySelectorAll(selectors: string): NodeListOf<HTMLElement>;
  }
  interface Window {
    perdure: { me: Promise<Api["Me"] | null> };
  }
}
