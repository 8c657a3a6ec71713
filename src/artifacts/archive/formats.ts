/** The values of `--archive-format`, each with what it adds to the model's name. */
export const archiveExtensions = {
  default: '.mar',
  'zip-store': '.mar',
  tgz: '.tar.gz',
  'no-archive': '',
} as const

export type ArchiveFormat = keyof typeof archiveExtensions

/** What a format's writer is given: the manifest's text, and paths on disk by entry name. */
export interface Packing {
  readonly manifestPath: string
  readonly manifest: string
  readonly files: ReadonlyMap<string, string>
  readonly signal: AbortSignal | undefined
}
