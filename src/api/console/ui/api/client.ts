import { parseJsonOr } from '../../../../base/core/records.js'

const unanswered = 'The server does not answer.'

/** A failure in the server's own words, where it gave any. */
export class ApiError extends Error {
  constructor(
    message: string,
    readonly detail?: string,
    readonly status?: number,
    readonly type?: string,
  ) {
    super(message)
  }

  get isUnanswered(): boolean {
    return this.message === unanswered
  }

  get wantsKey(): boolean {
    return this.type === 'InvalidKeyException'
  }
}

export function toApiError(error: unknown): ApiError {
  if (error instanceof ApiError) return error
  return new ApiError(error instanceof Error ? error.message : String(error))
}

/** A template for a path, in which each value stays one segment or parameter. */
export function path(parts: TemplateStringsArray, ...values: (string | number)[]): string {
  return String.raw({ raw: parts }, ...values.map(encodeURIComponent))
}

/** Rejects unless the status is a success. The path starts beside `console/`, whatever a proxy put before. */
export async function send(key: KeyName, route: string, init: RequestInit): Promise<Response> {
  const headers = new Headers(init.headers)
  const secret = readKey(key)
  if (secret) headers.set('authorization', `Bearer ${secret}`)
  const response = await fetch(`..${route}`, { ...init, headers, cache: 'no-store' }).catch(() => {
    throw new ApiError(unanswered, 'Check that it runs and can be reached.')
  })
  if (!response.ok) throw await errorOf(response)
  return response
}

export async function manage<Answer>(
  method: string,
  route: string,
  json?: object,
): Promise<Answer> {
  const content = json && {
    body: JSON.stringify(json),
    headers: { 'content-type': 'application/json' },
  }
  // A read that hangs would stop its poll for good.
  const signal = method === 'GET' ? AbortSignal.timeout(20_000) : undefined
  return (await send('management', route, { method, signal, ...content })).json()
}

export function get<Answer>(route: string): Promise<Answer> {
  return manage('GET', route)
}

/** From every page of one of TorchServe's lists. */
export async function getNames(list: 'models' | 'workflows'): Promise<string[]> {
  type Item = { modelName: string } | { workflowName: string }
  type Page = Record<typeof list, Item[]> & { nextPageToken?: string }
  const items: Item[] = []
  for (let token: string | undefined = '0'; token !== undefined; ) {
    const page: Page = await get(path`/${list}?next_page_token=${token}`)
    items.push(...page[list])
    token = page.nextPageToken
  }
  return items.map((it) => ('modelName' in it ? it.modelName : it.workflowName))
}

async function errorOf(response: Response): Promise<ApiError> {
  const { status } = response
  const text = await response.text()
  const { message, detail, type } = textFieldsOf(text)
  if (message !== undefined) return new ApiError(message, detail, status, type)
  return new ApiError(`The server answered ${status}.`, text.slice(0, 2000) || undefined, status)
}

/** A proxy or a Python handler may fail with any body. */
function textFieldsOf(text: string): Partial<Record<string, string>> {
  const fields = Object.entries(parseJsonOr(text, null) ?? {})
  return Object.fromEntries(fields.filter(([, value]) => typeof value === 'string'))
}

// In sessionStorage, a key goes with its tab.

export type KeyName = 'management' | 'inference'

export function readKey(name: KeyName): string | null {
  return sessionStorage.getItem(`ortserve.${name}`)
}

export function saveKey(name: KeyName, key: string): void {
  sessionStorage.setItem(`ortserve.${name}`, key.trim())
}

export function forgetKeys(): void {
  for (const name of ['management', 'inference']) sessionStorage.removeItem(`ortserve.${name}`)
}

/** A header can hold nothing else, and no key does. */
export const keyPattern = '\\s*[!-~]+\\s*'
