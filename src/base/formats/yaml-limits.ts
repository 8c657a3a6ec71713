/** YAML is read on the HTTP thread, so these bound the time for which a file can hold it. */
export const yamlLimits = {
  /** As written, and also with each alias written out. */
  bytes: 512 * 1024,
  tokens: 100_000,
  depth: 100,
} as const

export const yamlTooLarge =
  `is larger than ${yamlLimits.bytes / 1024} KiB, the limit. ` +
  'Move long lists into a file that the handler reads.'

export const yamlTooDeep = `Values are nested more than ${yamlLimits.depth} deep, the limit. Flatten them.`

/** What is wrong at an offset in the text. */
export class YamlFault extends Error {
  constructor(
    readonly offset: number,
    message: string,
  ) {
    super(message)
  }
}
