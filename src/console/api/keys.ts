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
