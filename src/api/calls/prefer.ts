/** What a `Prefer` header (RFC 7240) asks for. Preferences that are unknown or malformed are ignored. */
export interface Preferences {
  readonly respondAsync: boolean
  readonly waitMs: number
}

export function readPreferences(header: string | string[] | undefined): Preferences {
  const wishes = String(header ?? '')
    .split(/[,;]/)
    .map((wish) => wish.trim().toLowerCase())
  const seconds = wishes
    .map((wish) => /^wait\s*=\s*"?(\d+(?:\.\d+)?)"?$/.exec(wish)?.[1])
    .find(Boolean)
  return { respondAsync: wishes.includes('respond-async'), waitMs: Number(seconds ?? 0) * 1000 }
}
