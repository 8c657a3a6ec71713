export interface DownloadProgress {
  /** The file's name, with no host, query or credentials. */
  readonly name: string
  readonly receivedBytes: number
  readonly totalBytes: number | undefined
  /** The last report for this file, whether it arrived or not. */
  readonly done: boolean
  readonly hasFailed?: boolean
}
