import com.apple.foundationdb.Database;
import com.apple.foundationdb.FDB;
import com.apple.foundationdb.KeySelector;
import com.apple.foundationdb.KeyValue;
import com.apple.foundationdb.LocalityUtil;
import com.apple.foundationdb.MappedKeyValue;
import com.apple.foundationdb.Range;
import com.apple.foundationdb.ReadTransaction;
import com.apple.foundationdb.StreamingMode;
import com.apple.foundationdb.Transaction;
import com.apple.foundationdb.directory.DirectoryLayer;
import com.apple.foundationdb.subspace.Subspace;
import com.apple.foundationdb.tuple.Tuple;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.concurrent.CompletableFuture;

/** Neighbourhoods ranked by their taxi fares, added by many transactions at once. */
public class Leaderboard {
    static final Subspace SCORES = new Subspace(Tuple.from("scores"));
    static final Subspace RANKING = new Subspace(Tuple.from("leaderboard"));
    static final int FARES = 300, AT_ONCE = 10;

    static CompletableFuture<Void> addFare(Transaction tr, String place, double fare) {
        return tr.get(SCORES.pack(place)).thenAccept(stored -> {
            double score = stored == null ? 0 : Tuple.fromBytes(stored).getDouble(0);
            tr.clear(RANKING.pack(Tuple.from(score, place)));
            tr.set(RANKING.pack(Tuple.from(score + fare, place)), new byte[0]);
            tr.set(SCORES.pack(place), Tuple.from(score + fare).pack());
        });
    }

    static Map<String, Double> addFares(Database db) {
        Map<String, Double> totals = new HashMap<>();
        Random chance = new Random(1);
        List<CompletableFuture<Void>> running = new ArrayList<>();
        for (int number = 0; number < FARES; number++) {
            String place = "Borough " + chance.nextInt(24);
            double fare = (10 + chance.nextInt(390)) / 4.0; // Quarters add exactly in any order.
            totals.merge(place, fare, Double::sum);
            if (number >= AT_ONCE) {
                running.get(number - AT_ONCE).join();
            }
            running.add(db.runAsync(tr -> addFare(tr, place, fare)));
        }
        running.forEach(CompletableFuture::join);
        return totals;
    }

    /** The ranking from the top, each place with the score that its own record has. */
    static List<Tuple> standings(Transaction tr) {
        Range all = RANKING.range();
        List<Tuple> standings = new ArrayList<>();
        for (MappedKeyValue row : tr.getMappedRange(KeySelector.firstGreaterOrEqual(all.begin),
                KeySelector.firstGreaterOrEqual(all.end), SCORES.pack(Tuple.from("{K[2]}", "{...}")),
                ReadTransaction.ROW_LIMIT_UNLIMITED, true, StreamingMode.SMALL)) {
            List<KeyValue> record = row.getRangeResult();
            Tuple ranked = RANKING.unpack(row.getKey());
            assert record.size() == 1;
            assert Tuple.fromBytes(record.get(0).getValue()).getDouble(0) == ranked.getDouble(0);
            standings.add(ranked);
        }
        return standings;
    }

    public static void main(String[] arguments) {
        try (Database db = FDB.selectAPIVersion(730).open(arguments[0])) {
            byte[] closed = DirectoryLayer.getDefault().createOrOpen(db, List.of("day")).join().pack("closed");
            CompletableFuture<Void> closing = db.run(tr -> tr.watch(closed));

            List<Tuple> wanted = new ArrayList<>();
            addFares(db).forEach((place, total) -> wanted.add(Tuple.from(total, place)));
            wanted.sort(Comparator.reverseOrder());
            assert db.run(Leaderboard::standings).equals(wanted);

            assert db.read(tr -> tr.getEstimatedRangeSizeBytes(SCORES.range()).join()) > 0;
            assert db.run(tr -> LocalityUtil.getAddressesForKey(tr, closed).join()).length == 1;
            assert !closing.isDone();
            db.run(tr -> {
                tr.set(closed, new byte[0]);
                return null;
            });
            closing.join();
            System.out.println(wanted.size() + " places are ranked");
        }
    }
}
