export const versionHeader = 'x-model-version'

/** A version may be any text, and a header only ASCII. */
export function asHeader(version: string): string {
  return /^[!-~]*$/.test(version) ? version : encodeURIComponent(Buffer.from(version).toString())
}
