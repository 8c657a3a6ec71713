// How far a download or a conversion of a model has come.
export interface DownloadProgress {
  /** The file's name, with no host, query or credentials. */
  readonly name: string
  readonly receivedBytes: number
  readonly totalBytes: number | undefined
  /** The last report for this file, whether it arrived or not. */
  readonly done: boolean
  readonly hasFailed?: boolean
}

export interface ConversionProgress extends Pick<DownloadProgress, 'name' | 'done' | 'hasFailed'> {
  readonly conversion: 'build' | 'export' | 'quantize'
  /** From 0 to 1. */
  readonly share: number
}

export type Progress = DownloadProgress | ConversionProgress

/** Reports on `work`, from its start to its end. */
export async function withProgress(
  onProgress: (progress: Progress) => void,
  conversion: ConversionProgress['conversion'],
  name: string,
  work: (report: (share: number) => void) => Promise<void>,
): Promise<void> {
  let last = { conversion, name, share: 0, done: false }
  onProgress(last)
  try {
    await work((share) => {
      last = { ...last, share }
      onProgress(last)
    })
  } catch (error) {
    onProgress({ ...last, done: true, hasFailed: true })
    throw error
  }
  onProgress({ ...last, share: 1, done: true })
}
