/** The path of the `leasehold` program for this machine. Each platform's program is in its own npm package. */
export function binary(): string {
  if (process.env.LEASEHOLD_BINARY) return process.env.LEASEHOLD_BINARY;
  const packageName = `leasehold-${process.platform}-${process.arch}`;
  try {
    return require.resolve(`${packageName}/leasehold${process.platform === "win32" ? ".exe" : ""}`);
  } catch (cause) {
    const remedy = "install it beside leasehold, or set LEASEHOLD_BINARY to the path of the program";
    throw new Error(`the package ${packageName} is not installed: ${remedy}`, { cause });
  }
}
