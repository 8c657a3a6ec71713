import type { S3 } from './s3-client.js'

/** The SDK is loaded here, on first use, since it is large. */
export async function withS3<Result>(
  signal: AbortSignal | undefined,
  work: (s3: S3) => Promise<Result>,
): Promise<Result> {
  // It tells whoever runs it on Node 20 of its future releases, which only this package can act on.
  process.env.AWS_SDK_JS_NODE_VERSION_SUPPORT_WARNING_DISABLED ??= 'true'
  const s3 = await (await import('./s3-client.js')).S3.open(signal)
  return work(s3).finally(() => s3.close())
}
