<?php

// Runs a planted bug and its correct twin, checks what the sandbox reports, and prints the result as TAP.

declare(strict_types=1);

use Predis\Client;

/** Sends a SANDBOX command, on a connection that the application does not use. */
function sandbox(string $command, string|int ...$arguments): mixed
{
    $reply = (new Client(getenv('REDIS_URL')))->executeRaw(["SANDBOX.$command", ...$arguments], $failed);
    return $failed ? throw new Error($reply) : $reply;
}

/** Simulates slow work: the sandbox's clock advances, and leases renewed in the background are kept up. */
function work(int $seconds): void
{
    sandbox('CLOCK', 'ADVANCE', $seconds * 1000, 'RENEWING');
}

function expect(bool $condition, string $complaint): void
{
    if (!$condition) {
        throw new AssertionError($complaint);
    }
}

/** `$program(Client $client, bool $fixed)` is the bug, and with `$fixed` its correct twin. */
final class Bug
{
    /**
     * The bug must get exactly `$findings`, which are in alphabetical order, and the hint `$hint`, and must
     * throw an exception of the class `$throws`. The twin must do none of this.
     */
    public function __construct(
        public string $title,
        private Closure $program,
        private array $findings = [],
        private ?string $hint = null,
        private ?string $throws = null,
    ) {
    }

    public function check(bool $fixed): void
    {
        sandbox('RESET');
        sandbox('CLOCK', 'FREEZE');
        $client = new Client(getenv('REDIS_URL'));
        $thrown = null;
        try {
            ($this->program)($client, $fixed);
        } catch (Exception $exception) {
            $thrown = $exception::class;
        }
        expect($thrown === ($fixed ? null : $this->throws), 'it threw ' . ($exception ?? 'nothing'));

        $kinds = ['finding' => [], 'hint' => []];
        $texts = 'the sandbox reported:';
        foreach (sandbox('FINDINGS', 'ALL') as $fields) {
            $entry = array_column(array_chunk($fields, 2), 1, 0);
            $kinds[$entry['severity']][$entry['kind']] = true;
            $texts .= "\n{$entry['severity']} {$entry['kind']}: {$entry['text']}";
        }
        ksort($kinds['finding']);
        expect(array_keys($kinds['finding']) === ($fixed ? [] : $this->findings), $texts);
        expect($this->hint === null || isset($kinds['hint'][$this->hint]) !== $fixed, $texts);
    }
}

/** Checks each bug and its twin, and returns the exit status. */
function run(Bug ...$bugs): int
{
    $passed = 0;
    foreach ($bugs as $bug) {
        foreach (['bug' => false, 'twin' => true] as $version => $fixed) {
            try {
                $bug->check($fixed);
                $passed++;
                echo "ok - $bug->title ($version)\n";
            } catch (Error $error) {
                echo "not ok - $bug->title ($version): {$error->getMessage()}\n";
            }
        }
    }
    echo "# pass $passed\n";
    return $passed === 2 * count($bugs) ? 0 : 1;
}
